/** Gives a wrapper the name, the length and the decorators' metadata of the method that it replaces. */
export function disguiseAs(method: object & { name: string; length?: number }, wrapper: object): void {
  Object.defineProperties(wrapper, { name: { value: method.name }, length: { value: method.length } });
  for (const mark of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(mark, Reflect.getOwnMetadata(mark, method), wrapper);
  }
}
