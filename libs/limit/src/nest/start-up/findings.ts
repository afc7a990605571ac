import { log } from '../../log.js';

/** Something that the app leaves unprotected, and the remedy. */
export interface Finding {
  readonly text: string;
  readonly isCertain: boolean;
}

export const certain = (text: string, isCertain = true): Finding => ({ text, isCertain });
export const possible = (text: string): Finding => ({ text, isCertain: false });

/** Warns of what is possible, and throws one error for all that is certain. */
export function report(findings: readonly Finding[]): void {
  for (const { text, isCertain } of findings) if (!isCertain) log.warn(text);
  const faults = findings.filter(({ isCertain }) => isCertain).map(({ text }) => text);
  if (faults.length > 0) throw new Error(['nestjs-limit cannot protect this app:', ...faults].join('\n  - '));
}
