apiVersion: 1

providers:
  - name: tokenthrift
    type: file
    folder: tokenthrift
    options:
      path: /etc/grafana/dashboards
