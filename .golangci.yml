version: "2"
run:
  timeout: 10m
linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    # The layers of docs/architecture.md: a package imports only from the rows below its own.
    depguard:
      rules:
        bench:
          list-mode: lax
          files: ["${base-path}/bench/**.go", "!$test"]
          allow: [millrace/bench, millrace/tiered/objstore/objstoretest$, millrace/shard/broker$, millrace/shard/kafka$, millrace/shard$, millrace/shard/partition$, millrace/shard/group$, millrace/shard/controller$, millrace/shard/meta$, millrace/netio/peer$, millrace/tiered$, millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        restore:
          list-mode: lax
          files: ["${base-path}/tiered/restore/*.go", "!$test"]
          allow: [millrace/tiered$, millrace/shard/config$, millrace/tiered/objstore$, millrace/shard/id$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        wiring:
          list-mode: lax
          files: ["${base-path}/shard/broker/*.go", "!$test"]
          allow: [millrace/shard/kafka$, millrace/shard$, millrace/shard/partition$, millrace/shard/group$, millrace/shard/controller$, millrace/shard/meta$, millrace/netio/peer$, millrace/tiered$, millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        protocol:
          list-mode: lax
          files: ["${base-path}/shard/kafka/*.go", "!$test"]
          allow: [millrace/shard$, millrace/shard/partition$, millrace/shard/group$, millrace/shard/controller$, millrace/shard/meta$, millrace/netio/peer$, millrace/tiered$, millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        actor:
          list-mode: lax
          files: ["${base-path}/shard/*.go", "!$test"]
          allow: [millrace/shard/partition$, millrace/shard/group$, millrace/shard/controller$, millrace/shard/meta$, millrace/netio/peer$, millrace/tiered$, millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        machines:
          list-mode: lax
          files: ["${base-path}/shard/partition/*.go", "${base-path}/shard/group/*.go", "${base-path}/shard/controller/*.go", "!$test"]
          allow: [millrace/shard/meta$, millrace/netio/peer$, millrace/tiered$, millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        snapshot:
          list-mode: lax
          files: ["${base-path}/shard/meta/*.go", "${base-path}/netio/peer/*.go", "${base-path}/tiered/*.go", "!$test"]
          allow: [millrace/wal$, millrace/netio$, millrace/shard/config$, millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        services:
          list-mode: lax
          files: ["${base-path}/wal/*.go", "${base-path}/netio/*.go", "${base-path}/shard/config/*.go", "!$test"]
          allow: [millrace/tiered/objstore$, millrace/raftlite$, millrace/wal/batch$, millrace/wal/disk$, millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        parts:
          list-mode: lax
          files: ["${base-path}/raftlite/*.go", "${base-path}/wal/batch/*.go", "${base-path}/wal/disk/*.go", "${base-path}/tiered/objstore/*.go", "!$test"]
          allow: [millrace/shard/id$, millrace/shard/clock$, millrace/shard/mem$]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
        base:
          list-mode: lax
          files: ["${base-path}/shard/id/*.go", "${base-path}/shard/clock/*.go", "${base-path}/shard/mem/*.go", "!$test"]
          deny: [{pkg: millrace/, desc: import only from lower rows}]
formatters:
  enable: [gofmt]
