"""`celery -A celery_tasks worker` serves. Run as a script, it sends each order and prints the results."""

import json
import os
import sys

import bank
from celery import Celery

app = Celery("shop", broker=os.environ["BROKER"], backend=os.environ["BROKER"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)


@app.task(name="pay", bind=True)
def pay(task, order):
    return bank.pay(order, task.request.id)


if __name__ == "__main__":
    print(json.dumps([pay.delay(order).get(timeout=90) for order in sys.argv[1:]]))
