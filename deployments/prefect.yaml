# `proofmark up` deploys this file, and so does `prefect deploy --all` in a clone.
# Workers import the installed package, so nothing is pulled.
name: proofmark
pull: []

definitions:
  on_cpu: &on_cpu
    tags: [proofmark]
    work_pool:
      name: cpu
      job_variables: &beating
        env: {PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"}

deployments:
  - {<<: *on_cpu, name: evaluate, entrypoint: proofmark.flows.evaluate.evaluate}
  - {<<: *on_cpu, name: verify, entrypoint: proofmark.flows.verify.verify}
  - {<<: *on_cpu, name: improve, entrypoint: proofmark.flows.improve.improve}
