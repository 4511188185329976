global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # List every daemon: each shows the members that report to it.
  - job_name: framecast
    static_configs:
      - targets: ["framecastd:9461"]
