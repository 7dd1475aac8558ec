# A worker group for a RayCluster's `spec.workerGroupSpecs`, with the image of deploy/Dockerfile.
# KubeRay runs `ray start`, and RAYENV=1 is all that this needs. The head takes the same.
- groupName: rayenv
  replicas: 2
  rayStartParams: {}
  template:
    spec:
      containers:
        - name: ray-worker
          image: ray-with-rayenv
          env:
            - {name: RAYENV, value: "1"}
            - {name: RAYENV_CACHE_DIR, value: /var/cache/rayenv}
            # For Prometheus. Unless the cluster has a token, this opens the page to every pod.
            - {name: RAYENV_DASHBOARD, value: "0.0.0.0:9477"}
          ports:
            - {name: rayenv, containerPort: 9477}
          volumeMounts:
            - {name: store, mountPath: /var/cache/rayenv}
          # Per-worker limits need a cgroup mount that the container's user may write, which a pod
          # does not have by default. `rayenv doctor` in the pod says whether they would work.
      volumes:
        # This outlasts the container. A hostPath that the user may write outlasts the pod too.
        - {name: store, emptyDir: {sizeLimit: 12Gi}}
