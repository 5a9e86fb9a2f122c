"""One interface to five real agent loops, each driven by a scripted model. Each is imported when asked for."""

import functools
import gc
import importlib

FRAMEWORKS = ("strands", "openai_agents", "langchain", "pydantic_ai", "adk")


@functools.cache
def harness_for(framework):
    module = importlib.import_module(f"{__name__}.{framework}")
    gc.freeze()  # A collection that walks all these frameworks takes longer than the tests' budgets.
    return module.Harness
