// The machine's Chromium, for the browser test.
import { chromium } from 'playwright-core';
import { findProgram } from './programs.js';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];

/** Replaces Playwright's list, so it repeats what keeps the browser off the network. */
const FEATURES_OFF = [
  'MediaRouter',
  'OptimizationHints',
  'NetworkTimeServiceQuerying',
  'PreconnectToSearch',
  'AimEnabled',
  'HttpsUpgrades',
  'PaintHolding',
  'LensOverlay',
  // The address bar's pop-ups are pages, which would be rendered for each window.
  'WebUIOmniboxPopup',
  'WebUIOmniboxAimPopup',
  'WebUIOmniboxFullPopup',
  'SpareRendererForSitePerProcess',
];

export const findChromium = () =>
  process.env.CHROMIUM || NAMES.map((name) => findProgram(name)).find(Boolean);

/** Starts CHROMIUM, or the one on PATH, headless. */
export function launchChromium() {
  return chromium.launch({
    executablePath: findChromium(),
    args: ['--disable-gpu', '--disable-quic', `--disable-features=${FEATURES_OFF.join()}`],
  });
}
