# Dask's settings for mutual TLS, for the scheduler, the workers and the client alike.
# Paths are relative to each process's working directory; a host needs only its own role's key.
distributed:
  comm:
    require-encryption: true  # certificates alone do not turn it on
    tls:
      ca-file: certs/ca.pem
      scheduler: {cert: certs/scheduler.pem, key: certs/scheduler.key}
      worker: {cert: certs/worker.pem, key: certs/worker.key}
      client: {cert: certs/client.pem, key: certs/client.key}
