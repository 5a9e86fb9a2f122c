"""One line that guards every tool of an agent. Each framework has a module here, which imports that framework.

To add an adapter:

1. Find the framework's hook that is closest around the tool, so that approvals and vetoes have already happened.
2. There, build a `_calls.ToolCall`, and pass it to `_calls.run` or `_calls.arun`.
3. Give the model a call with no result as the framework's kind of tool error, and any remarks beside a result.
4. Check each of the framework's private names with `_needs.require`.
5. Add an extra, a section in docs/frameworks.md, and a harness to `FRAMEWORKS` in tests/integrations/harness.
"""
