# Values for Dagster's Helm chart. See docs/deployment.md for the secrets that they name.
telemetry:
  enabled: false

postgresql:
  enabled: false
  postgresqlHost: postgres
  postgresqlUsername: carbon
  postgresqlDatabase: dagster
  postgresqlScheme: postgresql+psycopg2
generatePostgresqlPasswordSecret: false
global:
  postgresqlSecretName: dagster-postgresql-secret

dagsterWebserver:
  service:
    type: ClusterIP
ingress:
  enabled: false

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      envSecrets:
        - name: carbon

dagster-user-deployments:
  enabled: true
  deployments:
    - name: carbon
      image:
        repository: carbon-ingest
        tag: "0.1.0"
        pullPolicy: IfNotPresent
      # Not dagsterApiGrpcArgs: that server cannot reload, so new copies would not appear.
      codeServerArgs: ["-m", "carbon_ingest.definitions"]
      port: 3030
      envSecrets:
        - name: carbon
      includeConfigInLaunchedRuns:
        enabled: true
