# Copy this to /etc/grafana/provisioning/dashboards/retryscope.yaml, and retryscope.json into the folder below.
apiVersion: 1
providers:
  - name: retryscope
    type: file
    options:
      path: /var/lib/grafana/dashboards/retryscope
