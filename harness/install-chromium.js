// Makes sure that there is a Chromium to run. It comes before the tests, as their files run side by side.
import { execFileSync } from 'node:child_process';
import { findChromium } from './chromium.js';
import { findProgram } from './programs.js';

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

if (!findChromium()) install();
