# Alert rules for the metrics of `unhang ui`, or of processes that call `export_metrics`. Scrape one of the two, or keep
# them in different jobs: each reports the same calls. Processes that share a journal all report its gauges, hence `max`.
groups:
  - name: unhang
    rules:
      - alert: UnhangWriteUnresolved
        expr: max by (job, tool) (unhang_writes_unresolved) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A write of {{ $labels.tool }} gave no result, and may have happened.
          description: Check whether it did, then settle it in `unhang ui` or with `unhang resolve`.

      - alert: UnhangToolHanging
        expr: |
          sum by (job, tool) (increase(unhang_calls_total{status="unknown"}[10m])) >= 3
          and
          sum by (job, tool) (rate(unhang_calls_total{status="unknown"}[10m]))
            > 0.05 * sum by (job, tool) (rate(unhang_calls_total[10m]))
        labels:
          severity: warning
        annotations:
          summary: More than 5% of the calls of {{ $labels.tool }} give no result.
          description: "`unhang calls --status unknown` lists them, and `unhang show` says what each waited on."

      - alert: UnhangCallsPilingUp
        expr: max by (job, tool) (unhang_calls_abandoned) >= 32
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Overdue calls of {{ $labels.tool }} do not end.
          description: At max_abandoned, 64 in one process unless it is set, new calls are refused.

      - alert: UnhangAlertsUndelivered
        expr: max by (job, state) (unhang_alerts_undelivered) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Alerts of unhang are {{ $labels.state }}, and have reached nobody.
          description: "`unhang alerts` says why."

      - alert: UnhangServerDown
        expr: min by (job, server) (unhang_server_up) == 0
        labels:
          severity: critical
        annotations:
          summary: The MCP server {{ $labels.server }} fails its health checks.
          description: "`unhang health` names the step that fails."

      - alert: UnhangJournalDown
        expr: unhang_journal_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read the journal."
          description: While a guard cannot reach it, writes are refused.
