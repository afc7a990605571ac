import {
  type CanActivate,
  Controller,
  Get,
  Post,
  Req,
  Res,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { extname } from 'node:path';
import { map } from 'rxjs';
import { Exempt } from '../nest/decorating.js';
import { OutOfOpenApi } from '../nest/internals/metadata.js';
import { Runtime } from '../runtime.js';
import { Actions, KEYS_HIDDEN } from './actions.js';
import { Feed } from './feed.js';
import { answerPost, type HttpRequest, type HttpResponse, send, sendJson, sendViews } from './http.js';
import { Keys } from './keys.js';
import { PAGE_FILES } from './page-files.js';

/** What one registration of the dashboard lets its page do. */
interface PageOptions {
  readonly readOnly: boolean;
  readonly showKeys: boolean;
}

/** A folder of their own, as a route for any name beside the page would take the app's routes there. */
const FILES = '_page';

const CONTENT_TYPES: Record<string, string> = {
  '.html': 'text/html',
  '.css': 'text/css',
  '.js': 'text/javascript',
  '.svg': 'image/svg+xml',
};

/** The page's own folder, relative to its address. So it needs no word of a prefix, even one that a proxy strips. */
function folderOf({ url }: HttpRequest): string {
  const lastSegment = url.split('?')[0].split('/').at(-1)!;
  return lastSegment ? `./${lastSegment.replace(/[^\w%]/g, encodeURIComponent)}/` : './';
}

/** The handlers take the bare request and response, which an app's pipes and interceptors cannot reshape. */
export function dashboardController(path: string, guards: CanActivate[], options: PageOptions): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  @Exempt()
  @OutOfOpenApi()
  class LimitDashboardController {
    constructor(
      private readonly runtime: Runtime,
      private readonly feed: Feed,
      private readonly keys: Keys,
      private readonly actions: Actions,
    ) {}

    @Get()
    page(@Req() request: HttpRequest, @Res() response: HttpResponse): void {
      const html = PAGE_FILES['index.html'].replaceAll('="./', `="${folderOf(request)}${FILES}/`);
      send(response, 200, CONTENT_TYPES['.html'], html);
    }

    @Get('events')
    events(@Req() request: HttpRequest, @Res() response: HttpResponse): void {
      const views$ = this.feed.views$.pipe(map((view) => ({ ...options, ...view })));
      sendViews(request, response, views$, this.runtime.clock);
    }

    @Get(`${FILES}/:file`)
    file(@Req() request: HttpRequest, @Res() response: HttpResponse): void {
      const name = request.params.file;
      if (!Object.hasOwn(PAGE_FILES, name))
        return sendJson(response, { statusCode: 404, message: 'The dashboard has no such file' });
      send(response, 200, CONTENT_TYPES[extname(name)], PAGE_FILES[name]);
    }

    /** A POST, so that no key is written to an access log. */
    @Post('keys')
    async lookUp(@Req() request: HttpRequest, @Res() response: HttpResponse): Promise<void> {
      if (!options.showKeys) return sendJson(response, KEYS_HIDDEN);
      sendJson(response, await answerPost(request, (body) => this.keys.answer(body)));
    }

    @Post('actions')
    async act(@Req() request: HttpRequest, @Res() response: HttpResponse): Promise<void> {
      if (options.readOnly)
        return sendJson(response, { statusCode: 403, message: 'This dashboard is read-only' });
      sendJson(response, await answerPost(request, (body) => this.actions.perform(body, options.showKeys)));
    }
  }
  return LimitDashboardController;
}
