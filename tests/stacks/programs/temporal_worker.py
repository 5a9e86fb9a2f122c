"""A worker that starts or joins the workflow for one order, and prints its result. Usage: ADDRESS ID ORDER"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import bank
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
def pay(order: str) -> str:
    info = activity.info()
    return bank.pay(order, f"{info.workflow_run_id}/{info.activity_id}")


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, order: str) -> str:
        soon = RetryPolicy(initial_interval=timedelta(seconds=0.1), backoff_coefficient=1, maximum_attempts=10)
        return await workflow.execute_activity(
            pay, order, start_to_close_timeout=timedelta(seconds=3), retry_policy=soon
        )


async def main(address, name, order):
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=name,
        workflows=[Checkout],
        activities=[pay],
        activity_executor=ThreadPoolExecutor(1),
        max_concurrent_activities=1,
        max_cached_workflows=0,  # Or the server would first wait for the dead worker that had it cached.
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        join = WorkflowIDConflictPolicy.USE_EXISTING
        print(await client.execute_workflow(Checkout.run, order, id=name, task_queue=name, id_conflict_policy=join))


asyncio.run(main(*sys.argv[1:]))
