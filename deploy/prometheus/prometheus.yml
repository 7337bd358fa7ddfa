global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: segue
    static_configs:
      - targets: ["segue:8000"]
    # Found by name, so that it does not count as down while its profile is off.
    dns_sd_configs:
      - names: [segue-gpu]
        type: A
        port: 8000
