apiVersion: 1
providers:
  - name: Segue
    type: file
    options:
      path: /etc/grafana/dashboards
