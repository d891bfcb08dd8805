# Values of the monitoring chart.
grafana:
  adminPassword: ${secrets.grafana}
prometheus:
  prometheusSpec: {retention: 10d}
