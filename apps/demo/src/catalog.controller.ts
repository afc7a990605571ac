import { Controller, Get } from '@nestjs/common';
import { Priority } from 'nestjs-limit';

const RANKING_MS = 30;

@Controller('catalog')
export class CatalogController {
  // It has no rate limit. Load shedding refuses what it cannot answer in time, before any order.
  @Get('search')
  @Priority('low')
  search(): { results: string[] } {
    // Stands in for work that keeps the CPU busy.
    for (const end = performance.now() + RANKING_MS; performance.now() < end;);
    return { results: ['teapot'] };
  }
}
