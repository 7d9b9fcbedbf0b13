"""Drives confluent-kafka; client_programs_test.go describes the commands."""

import itertools
import os
import sys

from confluent_kafka import Consumer, KafkaException, Producer

PROPERTIES = dict(line.split("=", 1) for line in os.environ.get("CLIENT_PROPERTIES", "").splitlines())


def check(error, _message=None):
    if error:
        raise KafkaException(error)


def produce(broker, topic):
    lines = (line.rstrip("\n").split("\t") for line in sys.stdin)
    for codec, records in itertools.groupby(lines, key=lambda fields: fields[0]):
        settings = {} if codec == "default" else {"compression.type": codec}
        producer = Producer({"bootstrap.servers": broker, **settings, **PROPERTIES})
        for _, key, value in records:
            producer.produce(topic, key=key, value=value, on_delivery=check)
        producer.flush()


def consume(broker, topic, group, count):
    consumer = Consumer({"bootstrap.servers": broker, "group.id": group, "auto.offset.reset": "earliest", **PROPERTIES})
    consumer.subscribe([topic])
    for _ in range(int(count)):
        m = consumer.poll()
        check(m.error())
        print(m.partition(), m.offset(), m.key().decode(), m.value().decode(), sep="\t")
    consumer.close()


{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
