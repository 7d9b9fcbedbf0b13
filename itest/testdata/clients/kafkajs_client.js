// Drives kafkajs; client_programs_test.go describes the commands.
const fs = require("node:fs");
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

const [command, broker, topic, groupId, count] = process.argv.slice(2);
// kafkajs logs to standard output, which is for records here.
const logCreator = () => (entry) => console.error(entry.log);
const kafka = new Kafka({ brokers: [broker], logLevel: logLevel.WARN, logCreator });

async function produce() {
  const lines = fs.readFileSync(0, "utf8").trimEnd().split("\n").map((line) => line.split("\t"));
  const producer = kafka.producer();
  await producer.connect();
  for (const [codec, compression] of [["default", undefined], ["gzip", CompressionTypes.GZIP]]) {
    const messages = lines.filter((fields) => fields[0] === codec).map(([, key, value]) => ({ key, value }));
    await producer.send({ topic, compression, messages });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = Number(count);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    consumer.on(consumer.events.END_BATCH_PROCESS, () => left <= 0 && resolve());
    consumer.run({
      eachMessage: async ({ partition, message }) => {
        console.log([partition, message.offset, message.key, message.value].join("\t"));
        left--;
      },
    });
  });
  await consumer.disconnect();
}

({ produce, consume })[command]();
