"""The life of a call, as two state machines. There is no lock, clock, thread or journal here.

A `Call` is one caller and its one outcome. An `Execution` is one run of the tool, which may outlast its caller and be
joined by a repeat. An event is a method: it is told the time, changes the state, and returns the effects that
`guard/driver.py` must carry out. An event that comes in the wrong state has lost a race, and does nothing.

    Execution   admitting ─▶ running ◀─▶ overdue ─▶ stopping ─▶ kept ─▶ ended

    Call        waiting ─▶ leaving ─▶ answered ─▶ taken ─▶ gone
                 ▲   ▼
              backing off

Most calls skip most states. docs/architecture.md has every transition in a table.
"""
