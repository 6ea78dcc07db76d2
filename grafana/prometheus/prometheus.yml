global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: tokenthrift
    # The gateway's admin token. Remove this line for a gateway that has none.
    authorization: {credentials_file: /run/secrets/admin_token}
    static_configs:
      # The compose file's service. Outside it, this is 127.0.0.1:8787.
      - targets: ["gateway:8787"]
