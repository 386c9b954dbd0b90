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
  # These take a spec's content, or null, where the form shows a text box. The flow checks its parameters.
  usual: &usual
    <<: *on_cpu
    enforce_parameter_schema: false

deployments:
  - <<: *usual
    name: evaluate
    entrypoint: proofmark.flows.forms.evaluate
    build: # Adds the gpu pool and the automation that ends dead runs, if the server lacks them.
      - proofmark.deployments.catalogue.prepare: {}
  - {<<: *usual, name: verify, entrypoint: proofmark.flows.forms.verify}
  - {<<: *usual, name: improve, entrypoint: proofmark.flows.forms.improve}
  - {<<: *usual, name: audit, entrypoint: proofmark.flows.forms.audit}
  - {<<: *on_cpu, name: evaluate-custom, entrypoint: proofmark.flows.custom.evaluate}
  - {<<: *on_cpu, name: verify-custom, entrypoint: proofmark.flows.custom.verify}
  - {<<: *on_cpu, name: improve-custom, entrypoint: proofmark.flows.custom.improve}
  - {<<: *on_cpu, name: audit-custom, entrypoint: proofmark.flows.custom.audit}
  - name: gpu
    entrypoint: proofmark.flows.jobs.jobs
    tags: [proofmark]
    work_pool: {name: gpu, job_variables: *beating}
