"""A crash test in the manner of Jepsen. docs/figures.md has the result.

It exits with 1 on any violation, and prints the calls that led to it. `--seed` fixes what each client and each fault
will do, but not the kernel's scheduling. The checker cannot tell a pause of its own process from a late guard, so give
it the machine.

Method. Each client wants one write done, an operation, and then the next. It sends its calls to any of three processes
that share a journal: programs that use the library, or `unhang proxy` in front of an MCP server. The tool writes to a
ledger, a process that is never disturbed. The budget is 0.3 s and the grace 0.6 s. These vary:

- The tool: a plain write; one with `verify` (library only); one whose key the guard makes, with a retry; one whose key
  the client gives. Its caller is a thread or a task, in a named run or in none.
- The write: slow, lost or rejected; its reply late, dropped or reset. Many delays end within 10 ms of the deadline.
- A lost commit reply: the write is done, and the tool raises, wraps or returns an imitation of the error of psycopg2,
  asyncpg, PyMySQL or redis-py.
- Work that races `verify` (library): a write lands up to 0.8 s after its grace, while `verify` and clients say
  "not done". `verify` answers up to 90 ms after it looked.
- Replays (library): one operation in four has a `call_id`. It is delivered up to three times although it is done, to
  two processes at once, and blind after a kill.
- The caller is cancelled, at random or just as the tool ends, and repeats with no pause or in another process.
- A process gets SIGKILL, or SIGSTOP for up to 4 s, also inside a transaction. Three in ten library processes claim
  another host, so nobody can see them die. The MCP server gets the same, and ignores every second cancel.
- The journal is locked for up to 4 s, loses its connections, or is full: by RLIMIT_FSIZE, or by a trigger.

What a client knows. It repeats its call until it is told `ok` or `already_done`, and ignores `safe_to_retry`. But:

- After `unsafe_repeat` it looks in the ledger and resolves the call, without waiting for it to stop and without
  `force`. After "not done" it looks once more, and may then repeat in two processes at once.
- A host that cancels ignores the reply, as MCP asks, and stays with that proxy.
- If its process was killed, it asks the journal. Where a call is open it repeats blind. Where none is, the guard may
  have answered a caller who died before it could tell anyone, so it looks in the ledger. The table counts those.

Properties.

- No effect is doubled: the ledger applied at most one write for each operation.
- Every ok happened: each `ok` carries the receipt of its own operation, and each `already_done` has such an effect.
- No refused call reached the ledger, and no failed call took effect.
- No replay of an ok call ran: no delivery that began after another was told `ok` reached the ledger, but with a key.
- Every effect has a record: the journal has that very call as `ok`, `unknown` or `running`.
- Every live caller came back: within 3 s of its deadline, not counting time under SIGSTOP. A silent tool takes 5 s.
- Every operation was finished: its client learnt within 90 s that it was done, so refusing everything does not pass.

The checker can fail, and CI shows that. `--no-repeat-rule` declares the writes idempotent. `--sabotage` makes the
library's users err: they drop their tasks' ids, hide a slow write in a thread, or mute a lost commit reply.

What it does not show.

- The ledger turns away a request that is older than the grace if it came through the proxy, which cannot see its
  server's work, and otherwise one older than 5 s, after which a silent host counts as dead. Without such limits a write
  can land after "not done" was believed, and only a key helps.
- An equal write waits 1 s for one in another live process, and then runs. With this budget it is refused before that.
- `grace` is set. Left at its default, "not done" is believed at once after the tool's own timeout.
- Two repeats at once are made only where neither can succeed. Once one caller has been told, the other's is a new call.
- It has no power cut, crash of the database server, process isolation, shell command or HTTP transport.
"""
