# For compose.yml.
global:
  scrape_interval: 2s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fencepost-demo
    authorization:
      credentials_file: /run/secrets/api_key
    static_configs:
      - targets: [demo:7410]
