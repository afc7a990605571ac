export { OverloadedException } from '../../exceptions.js';
