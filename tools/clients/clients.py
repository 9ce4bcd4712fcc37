"""Produces the lines of standard input, or consumes in a group and prints, with one Python Kafka library."""

import argparse
import asyncio
import itertools
import sys
from dataclasses import dataclass
from typing import Optional


@dataclass
class Job:
    library: str  # also the group's name
    broker: str
    topics: list[str]
    codec: Optional[str]
    consume: Optional[int]


def values() -> list[bytes]:
    return sys.stdin.buffer.read().splitlines()


def show(value: bytes) -> None:
    sys.stdout.buffer.write(value + b"\n")


def with_confluent(job: Job) -> None:
    from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

    def check(error: Optional[KafkaError], _message: Message) -> None:
        if error:
            raise KafkaException(error)

    settings = {"bootstrap.servers": job.broker}
    if job.consume is None:
        producer = Producer(settings | ({"compression.type": job.codec} if job.codec else {}))
        for value in values():
            producer.produce(job.topics[0], value, on_delivery=check)
        producer.flush()
        return
    consumer = Consumer(settings | {"group.id": job.library, "auto.offset.reset": "earliest"})
    consumer.subscribe(job.topics)
    for _ in range(job.consume):
        message = consumer.poll()
        check(message.error(), message)
        show(message.value())
    consumer.close()


def with_kafka_python(job: Job) -> None:
    from kafka import KafkaConsumer, KafkaProducer

    if job.consume is None:
        producer = KafkaProducer(bootstrap_servers=job.broker, compression_type=job.codec)
        for answer in [producer.send(job.topics[0], value) for value in values()]:
            answer.get()
        producer.close()
        return
    consumer = KafkaConsumer(*job.topics, bootstrap_servers=job.broker, group_id=job.library, auto_offset_reset="earliest")
    for message in itertools.islice(consumer, job.consume):
        show(message.value)
    consumer.close()


async def with_aiokafka(job: Job) -> None:
    from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

    if job.consume is None:
        async with AIOKafkaProducer(bootstrap_servers=job.broker, compression_type=job.codec) as producer:
            await asyncio.gather(*[await producer.send(job.topics[0], value) for value in values()])
        return
    async with AIOKafkaConsumer(
        *job.topics, bootstrap_servers=job.broker, group_id=job.library, auto_offset_reset="earliest"
    ) as consumer:
        for _ in range(job.consume):
            show((await consumer.getone()).value)


def main() -> None:
    libraries = {
        "confluent-kafka": with_confluent,
        "kafka-python": with_kafka_python,
        "aiokafka": lambda job: asyncio.run(with_aiokafka(job)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("broker")
    parser.add_argument("topics", nargs="+")
    parser.add_argument("--codec")
    parser.add_argument("--consume", type=int, metavar="COUNT")
    job = Job(**vars(parser.parse_args()))
    libraries[job.library](job)


if __name__ == "__main__":
    main()
