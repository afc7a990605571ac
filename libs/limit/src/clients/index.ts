export { type AxiosClient, type AxiosRequest, protectAxios } from './axios.js';
export type { ClientOptions } from './client-options.js';
export { protectFetch } from './fetch.js';
export { protectClient, type RpcClient, type RpcRequest } from './rpc.js';
