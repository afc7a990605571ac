import { randomUUID } from 'node:crypto';
import { Transport } from '@nestjs/microservices';
import { freePort } from '../../../harness/free-port.js';

const { MQTT_URL, NATS_URL, RABBITMQ_URL, REDIS_URL } = process.env;
const host = '127.0.0.1';

/** For each transport but Kafka and gRPC, the settings that a new microservice and its client share. */
export const TRANSPORTS: Record<string, () => Promise<any>> = {
  TCP: async () => ({ transport: Transport.TCP, options: { host, port: await freePort() } }),
  NATS: async () => ({ transport: Transport.NATS, options: { servers: [NATS_URL] } }),
  MQTT: async () => ({ transport: Transport.MQTT, options: { url: MQTT_URL } }),
  Redis: async () => ({
    transport: Transport.REDIS,
    options: { host, port: Number(new URL(REDIS_URL!).port) },
  }),
  RabbitMQ: async () => ({
    transport: Transport.RMQ,
    options: { urls: [RABBITMQ_URL], queue: randomUUID() },
  }),
};
