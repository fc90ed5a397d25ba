# Alert rules for the metrics of `streambuild serve`. They expect a scrape job named `streambuild`.
# `without (instance)` gives one alert where several servers watch one project.
groups:
  - name: streambuild
    rules:
      - alert: StreamBuildServerDown
        expr: up{job="streambuild"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."

      - alert: StreamBuildReadingStale
        expr: time() - streambuild_reading_timestamp_seconds > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The metrics of {{ $labels.instance }} are {{ $value | humanizeDuration }} old."

      - alert: StreamBuildWarehouseDown
        expr: max without (instance) (streambuild_warehouse_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "ClickHouse does not answer for {{ $labels.project }} ({{ $labels.target }})."

      - alert: StreamBuildWarehouseUnhealthy
        expr: max without (instance) (streambuild_warehouse_health) == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A shard of {{ $labels.project }} ({{ $labels.target }}) has an error. See `streambuild status`."

      - alert: StreamBuildDutyFailing
        expr: streambuild_failing_duties > 0 and streambuild_warehouse_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot run audits or send notifications. See its log."

      - alert: StreamBuildProjectBroken
        expr: streambuild_project_compiles == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.project }} ({{ $labels.target }}) does not compile on {{ $labels.instance }}."

      - alert: StreamBuildNotificationLost
        expr: increase(streambuild_notifications_total{outcome="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A receiver of {{ $labels.project }} ({{ $labels.target }}) did not take a notification."

      - alert: StreamBuildSourceStalled
        expr: max without (instance) (streambuild_source_stalled) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) is stalled by a model's error."

      - alert: StreamBuildSourceHeld
        expr: max without (instance) (streambuild_source_held) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) is held. If no run is going on, use `streambuild doctor --fix`."

      - alert: StreamBuildSourceSilent
        expr: max without (instance) (streambuild_source_freshness) == 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) has passed its freshness.error_after."

      - alert: StreamBuildSourceLate
        expr: max without (instance) (streambuild_source_freshness) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) has passed its freshness.warn_after."

      - alert: StreamBuildSourceBroken
        expr: >-
          max without (instance) (streambuild_source_health) == 2
          unless max without (instance) (streambuild_source_stalled) == 1
          unless max without (instance) (streambuild_source_held) == 1
          unless max without (instance) (streambuild_source_freshness) == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) has an error. See `streambuild status`."

      - alert: StreamBuildSourceLagging
        expr: >-
          max without (instance) (streambuild_source_lag_messages) > 10000
          unless max without (instance) (streambuild_source_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) is {{ $value | humanize }} messages behind."

      - alert: StreamBuildSourcePaused
        expr: max without (instance) (streambuild_source_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) is still paused, and its messages may expire."

      - alert: StreamBuildMessagesRejected
        expr: max without (instance) (delta(streambuild_source_rejected_messages[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.project }} ({{ $labels.target }}) gets messages that it cannot read."

      - alert: StreamBuildModelBroken
        expr: >-
          max without (instance) (streambuild_model_health) == 2
          unless max without (instance) (streambuild_refresh_failed) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The model {{ $labels.model }} of {{ $labels.project }} ({{ $labels.target }}) has an error."

      - alert: StreamBuildRefreshFailed
        # ClickHouse forgets an error while it tries again.
        expr: max without (instance) (max_over_time(streambuild_refresh_failed[10m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "The model {{ $labels.model }} of {{ $labels.project }} ({{ $labels.target }}) fails to refresh."

      - alert: StreamBuildRefreshOverdue
        expr: time() - max without (instance) (streambuild_refresh_next_timestamp_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A refresh of {{ $labels.model }} of {{ $labels.project }} ({{ $labels.target }}) is late."

      - alert: StreamBuildSinkFailing
        expr: max without (instance) (max_over_time(streambuild_sink_health[10m])) == 2
        labels: {severity: critical}
        annotations:
          summary: "The sink {{ $labels.sink }} of {{ $labels.project }} ({{ $labels.target }}) cannot deliver."

      # Raise this above the longest `every` of your S3 sinks.
      - alert: StreamBuildSinkBehind
        expr: max without (instance) (streambuild_sink_backlog_age_seconds) > 7200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rows have waited {{ $value | humanizeDuration }} for the sink {{ $labels.sink }} of {{ $labels.project }} ({{ $labels.target }})."

      - alert: StreamBuildAuditFailed
        expr: max without (instance) (streambuild_audit_failed{audit_severity="error"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The audit {{ $labels.audit }} of {{ $labels.project }} ({{ $labels.target }}) fails."

      - alert: StreamBuildAuditWarned
        expr: max without (instance) (streambuild_audit_failed{audit_severity="warning"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "The audit {{ $labels.audit }} of {{ $labels.project }} ({{ $labels.target }}) warns."

      - alert: StreamBuildAuditOverdue
        expr: >-
          time() - max without (instance) (streambuild_audit_last_run_timestamp_seconds)
          > max without (instance) (streambuild_audit_interval_seconds) + 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The audit {{ $labels.audit }} of {{ $labels.project }} ({{ $labels.target }}) has not run on time."

      - alert: StreamBuildRunFailed
        expr: >-
          max without (instance) (streambuild_last_run_failed) == 1
          and time() - max without (instance) (streambuild_last_run_timestamp_seconds) < 86400
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The last {{ $labels.command }} of {{ $labels.project }} ({{ $labels.target }}) failed."
