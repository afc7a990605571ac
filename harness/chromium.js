// The machine's Chromium, for the browser test.
import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';
import { findProgram } from './find-redis.js';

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

const findChromium = () => process.env.CHROMIUM || NAMES.map((name) => findProgram(name)).find(Boolean);

function install() {
  if (!findProgram('apt-get')) {
    throw new Error(
      'Found no Chromium. Install it or Chrome, then put it on PATH or set CHROMIUM to its path.',
    );
  }
  console.log('Found no Chromium: installing it with apt-get.');
  const [program, ...first] = process.getuid() === 0 ? ['apt-get'] : ['sudo', 'apt-get'];
  const aptGet = (...args) => execFileSync(program, [...first, '-qq', ...args], { stdio: 'inherit' });
  aptGet('update');
  aptGet('install', '--no-install-recommends', 'chromium');
}

/** Starts CHROMIUM, or the one on PATH, headless. If there is none, it installs the machine's package first. */
export function launchChromium() {
  if (!findChromium()) install();
  return chromium.launch({
    executablePath: findChromium(),
    args: ['--disable-gpu', '--disable-quic', `--disable-features=${FEATURES_OFF.join()}`],
  });
}
