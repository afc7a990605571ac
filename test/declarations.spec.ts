import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import ts from 'typescript';

// Nest's older templates check the declarations of packages too. Those of zod fail there, and one that names
// something `@internal` fails everywhere.
it('has public declarations that compile, and that reach neither zod nor a package that an app may lack', () => {
  const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
  const entries = Object.values<any>(exports).flatMap((target) => target.import?.types ?? []);
  const program = ts.createProgram(entries, { module: ts.ModuleKind.NodeNext, types: ['node'] });
  const files = program.getSourceFiles();

  const errors = files
    .filter(({ fileName }) => resolve(fileName).startsWith(resolve('dist')))
    .flatMap((file) => program.getSemanticDiagnostics(file))
    .map(
      ({ file, messageText }) => `${file?.fileName}: ${ts.flattenDiagnosticMessageText(messageText, ' ')}`,
    );
  expect(errors).toEqual([]);
  const unwanted = /\/node_modules\/(zod|axios|@grpc|@nestjs\/microservices|socket\.io|@types\/ws)\//;
  expect(files.map(({ fileName }) => fileName).filter((name) => unwanted.test(name))).toEqual([]);
});
