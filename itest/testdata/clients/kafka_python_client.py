"""Drives kafka-python; client_programs_test.go describes the commands."""

import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer


def produce(broker, topic):
    lines = (line.rstrip("\n").split("\t") for line in sys.stdin)
    for codec, records in itertools.groupby(lines, key=lambda fields: fields[0]):
        settings = {} if codec == "default" else {"compression_type": codec}
        producer = KafkaProducer(bootstrap_servers=broker, **settings)
        sent = [producer.send(topic, key=key.encode(), value=value.encode()) for _, key, value in records]
        for acknowledgement in sent:
            acknowledgement.get()
        producer.close()


def consume(broker, topic, group, count):
    consumer = KafkaConsumer(topic, bootstrap_servers=broker, group_id=group, auto_offset_reset="earliest")
    for m in itertools.islice(consumer, int(count)):
        print(m.partition, m.offset, m.key.decode(), m.value.decode(), sep="\t")
    consumer.close()


{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
