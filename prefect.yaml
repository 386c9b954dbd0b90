# Deploy with `prefect deploy --all`. Workers import the installed package, so nothing is pulled.
name: proofmark
pull: []

deployments:
  - name: evaluate
    entrypoint: proofmark.flows.evaluate.evaluate
    work_pool: {name: cpu}
  - name: verify
    entrypoint: proofmark.flows.verify.verify
    work_pool: {name: cpu}
  - name: improve
    entrypoint: proofmark.flows.improve.improve
    work_pool: {name: cpu}
