import { Controller, Get, type MessageEvent, Param, Post, Sse, UseGuards } from '@nestjs/common';
import { RateLimit, RateLimiters, Throttle } from 'nestjs-limit';
import { map, type Observable, take, timer } from 'rxjs';

const STAGES = ['packed', 'shipped', 'delivered'];

// A real shop takes the account from its authentication, and not from the path.
@Controller('accounts/:account')
@UseGuards(Throttle)
export class AccountsController {
  constructor(private readonly limiters: RateLimiters) {}

  @Post('exports')
  @RateLimit('exports')
  export(): { exported: boolean } {
    return { exported: true };
  }

  @Get('usage')
  async usage(@Param('account') account: string): Promise<{ used: number; limit: number; daysLeft: number }> {
    const { used, limit, resetAfterMs } = await this.limiters.get('exports').peek(account);
    return { used, limit, daysLeft: Math.ceil(resetAfterMs / 86_400_000) };
  }

  // The stream holds one of the account's slots until it ends or its client leaves.
  @Sse('tracking')
  @RateLimit('tracking')
  tracking(): Observable<MessageEvent> {
    return timer(0, 500).pipe(
      take(STAGES.length),
      map((stage) => ({ data: STAGES[stage] })),
    );
  }
}
