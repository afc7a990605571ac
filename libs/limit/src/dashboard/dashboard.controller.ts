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
import { LimitException } from '../exceptions.js';
import { Exempt } from '../nest/decorating.js';
import { OutOfOpenApi } from '../nest/internals/metadata.js';
import { Actions, KEYS_HIDDEN } from './actions.js';
import {
  type Answer,
  type HttpRequest,
  type HttpResponse,
  isJson,
  isSameOrigin,
  send,
  sendJson,
} from './http.js';
import { Keys } from './keys.js';
import { PAGE_FILES } from './page-files.js';
import { type PageOptions, Viewers } from './viewers.js';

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

const forbidden = (message: string): Answer => ({ statusCode: 403, message });

/** Never rejects: what went wrong is for the operator to read, and an app's exception filter might hide it. */
async function answer(request: HttpRequest, handle: (body: unknown) => Promise<Answer>): Promise<Answer> {
  if (!isSameOrigin(request)) return forbidden("An action must come from the dashboard's own origin");
  if (!isJson(request)) return { statusCode: 415, message: 'An action must be sent as application/json' };
  try {
    if (request.body === undefined)
      throw new Error("The action has no body. Is the app's JSON body parser off?");
    return await handle(request.body);
  } catch (error) {
    const statusCode = error instanceof LimitException ? error.getStatus() : 400;
    return { statusCode, message: (error as Error).message };
  }
}

/** The handlers take the bare request and response, which an app's pipes and interceptors cannot reshape. */
export function dashboardController(path: string, guards: CanActivate[], options: PageOptions): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  @Exempt()
  @OutOfOpenApi()
  class LimitDashboardController {
    constructor(
      private readonly viewers: Viewers,
      private readonly keys: Keys,
      private readonly actions: Actions,
    ) {}

    @Get()
    page(@Req() request: HttpRequest, @Res() response: HttpResponse): void {
      const html = PAGE_FILES['index.html'].replaceAll('="./', `="${folderOf(request)}`);
      send(response, 200, CONTENT_TYPES['.html'], html);
    }

    @Get('events')
    events(@Req() request: HttpRequest, @Res() response: HttpResponse): void {
      this.viewers.add(request, response, options);
    }

    @Get(':file')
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
      sendJson(response, await answer(request, (body) => this.keys.answer(body)));
    }

    @Post('actions')
    async act(@Req() request: HttpRequest, @Res() response: HttpResponse): Promise<void> {
      if (options.readOnly) return sendJson(response, forbidden('This dashboard is read-only'));
      sendJson(response, await answer(request, (body) => this.actions.perform(body, options)));
    }
  }
  return LimitDashboardController;
}
