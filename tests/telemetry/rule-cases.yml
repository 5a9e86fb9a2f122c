# For `promtool test rules`. Each rule has a series that must fire it, beside one that must not.
rule_files: [../../examples/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'unhang_writes_unresolved{job="j", instance="a", tool="stuck"}', values: 1x20 }
      - { series: 'unhang_writes_unresolved{job="j", instance="b", tool="stuck"}', values: 1x20 }
      - { series: 'unhang_writes_unresolved{job="j", instance="a", tool="late"}', values: 0x17 1 1 1 }
      - { series: 'unhang_calls_total{job="j", tool="hanging", status="unknown"}', values: 0+1x20 }
      - { series: 'unhang_calls_total{job="j", tool="hanging", status="ok"}', values: 0+5x20 }
      - { series: 'unhang_calls_total{job="j", tool="busy", status="unknown"}', values: 0+1x20 }
      - { series: 'unhang_calls_total{job="j", tool="busy", status="ok"}', values: 0+1000x20 }
      - { series: 'unhang_calls_total{job="j", tool="once", status="unknown"}', values: 0x15 1x4 }
      - { series: 'unhang_calls_abandoned{job="j", tool="piling"}', values: 40x20 }
      - { series: 'unhang_calls_abandoned{job="j", tool="few"}', values: 3x20 }
      - { series: 'unhang_alerts_undelivered{job="j", state="rejected"}', values: 1x20 }
      - { series: 'unhang_alerts_undelivered{job="j", state="waiting"}', values: 0x15 1x4 }
      - { series: 'unhang_server_up{job="j", server="down"}', values: 0x20 }
      - { series: 'unhang_server_up{job="j", server="up"}', values: 1x20 }
      - { series: 'unhang_journal_up{job="j", instance="a"}', values: 0x20 }
      - { series: 'unhang_journal_up{job="j", instance="b"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname, tool, state, server, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UnhangWriteUnresolved", tool="stuck"}', value: 1 }
          - { labels: '{alertname="UnhangToolHanging", tool="hanging"}', value: 1 }
          - { labels: '{alertname="UnhangCallsPilingUp", tool="piling"}', value: 1 }
          - { labels: '{alertname="UnhangAlertsUndelivered", state="rejected"}', value: 1 }
          - { labels: '{alertname="UnhangServerDown", server="down"}', value: 1 }
          - { labels: '{alertname="UnhangJournalDown", instance="a"}', value: 1 }
