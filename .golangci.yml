version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, copyloopvar, nolintlint, durationcheck, depguard]
  settings:
    depguard:
      rules:
        # The order of docs/architecture.md. Each rule denies the whole module but what it allows.
        leaves: &ordered
          files: ["${config-path}/internal/vfs/*.go", "${config-path}/internal/settings/**", "${config-path}/internal/pause/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/tierlog/tierlog, desc: a package imports only those above it in docs/architecture.md}]
        record:
          <<: *ordered
          files: ["${config-path}/record/**", "!$test"]
          allow: [&vfs github.com/tierlog/tierlog/internal/vfs$, &settings github.com/tierlog/tierlog/internal/settings$]
        index:
          <<: *ordered
          files: ["${config-path}/index/**", "!$test"]
          allow: [*vfs, *settings, &record github.com/tierlog/tierlog/record$]
        hot:
          <<: *ordered
          files: ["${config-path}/hot/**", "!$test"]
          allow: [*vfs, *settings, *record, &index github.com/tierlog/tierlog/index$]
        remote:
          <<: *ordered
          files: ["${config-path}/remote/*.go", "!$test"]
          allow: [*vfs, *settings, *record, *index, &hot github.com/tierlog/tierlog/hot$, &pause github.com/tierlog/tierlog/internal/pause$]
        manifest:
          <<: *ordered
          files: ["${config-path}/manifest/**", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, &remote github.com/tierlog/tierlog/remote$]
        retention:
          <<: *ordered
          files: ["${config-path}/retention/**", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, *remote, &manifest github.com/tierlog/tierlog/manifest$]
        replication:
          <<: *ordered
          files: ["${config-path}/internal/replication/**", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, *remote, *manifest, &retention github.com/tierlog/tierlog/retention$]
        tiering:
          <<: *ordered
          files: ["${config-path}/tiering/**", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, *remote, *manifest, *retention, &replication github.com/tierlog/tierlog/internal/replication$]
        engine:
          <<: *ordered
          files: ["${config-path}/internal/engine/*.go", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, *remote, *manifest, *retention, *replication, &tiering github.com/tierlog/tierlog/tiering$]
        root:
          <<: *ordered
          files: ["${config-path}/*.go", "!$test"]
          allow: [*vfs, *settings, *record, *index, *hot, *pause, *remote, *manifest, *retention, *replication, *tiering, &engine github.com/tierlog/tierlog/internal/engine$]
        drivers:
          <<: *ordered
          files: ["${config-path}/remote/*/**", "${config-path}/internal/s3wire/**", "!$test"]
          allow: [*pause, *remote, &s3wire github.com/tierlog/tierlog/internal/s3wire$]
        service:
          files: ["${config-path}/internal/**", "!$test"]
          deny: [{pkg: github.com/tierlog/tierlog$, desc: the service is built on internal/engine}]

        # What only some programs should link.
        etcd:
          files: [$all, "!$test", "!${config-path}/internal/cluster/etcd/**", "!${config-path}/itest/**"]
          deny: [{pkg: go.etcd.io, desc: only its store uses etcd}]
        aws:
          files: [$all, "!$test", "!${config-path}/remote/awss3/**"]
          deny: [{pkg: github.com/aws, desc: only its driver links an SDK}]
        minio:
          files: [$all, "!$test", "!${config-path}/remote/minios3/**", "!${config-path}/internal/buckettest/**", "!${config-path}/itest/**"]
          deny: [{pkg: github.com/minio, desc: only its driver links an SDK}]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
