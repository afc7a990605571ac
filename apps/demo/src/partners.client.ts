/** Calls the services that the shop depends on. */
export class PartnersClient {
  constructor(private readonly url: string) {}

  async call(partner: 'payments' | 'inventory' | 'carrier', signal?: AbortSignal): Promise<void> {
    const response = await fetch(`${this.url}/${partner}`, { method: 'POST', signal });
    const body = await response.text();
    if (!response.ok) throw new Error(`${partner} answered ${response.status}: ${body.trim()}`);
  }
}
