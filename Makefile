export CGO_ENABLED = 0

.PHONY: help build run cluster test test-s3 lint parity bench sim sim-tier sim-bugs sim-node crash chaos rolling clients
help: ## List the tasks
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/millrace
	go build -o bin/millrace ./cmd/millrace

run: build ## Start a broker on 127.0.0.1:9092, with its data in ./data
	bin/millrace serve

cluster: build ## Start three nodes on 127.0.0.1:9092 to 9094, with their data in ./data-cluster
	go build -o bin/cluster ./tools/cluster
	bin/cluster

test: ## Run the tests
	go test ./...

test-s3: .cache/minio/bin/minio ## Run the tests that use S3 on a real MinIO (needs micromamba)
	go run ./tools/minio $< go test -count=1 -p 1 \
		$$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '/ .*objstoretest/ { print $$1 }')

.cache/minio/bin/minio:
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/minio --override-channels --channel conda-forge minio-server=2025.01.20.14.49.07

lint: ## Run golangci-lint and go vet
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	bin/golangci-lint run ./...
	go vet ./...

parity: build ## Compare our answers with Apache Kafka's (needs Java and Maven)
	go run ./tools/parity --millrace bin/millrace

bench: build ## Time Millrace beside Apache Kafka; ROWS=1,3 picks rows (needs Java, Maven, fio and kcat)
	go build -o bin/bench ./tools/bench
	bin/bench $(if $(ROWS),--rows $(ROWS)) $(BENCHFLAGS)

sim: ## Simulate 10,000 clusters under faults; SEEDS=500 runs fewer
	go run ./tools/sim --cluster --seeds $(or $(SEEDS),10000)

sim-tier: ## Simulate 10,000 clusters with a cloud tier, on a faulty store; SEEDS=500 runs fewer
	go run ./tools/sim --tier --seeds $(or $(SEEDS),10000)

sim-bugs: ## Plant seven bugs, and check that the simulator catches each
	go run ./tools/sim/plant

sim-node: ## Check 10,000 seeded power cuts of a lone node on a fake disk
	go run ./tools/sim --cuts 10000

crash: build ## Check 200 rounds of kill -9 under load
	go run ./tools/crash --rounds 200 --millrace bin/millrace

chaos: build ## Check three nodes through 30 minutes of faults; FOR=2m and SEED=7 change the run (needs Java, Maven, ip and nft)
	go run ./tools/chaos --millrace bin/millrace --for $(or $(FOR),30m) --seed $(or $(SEED),1)

rolling: build ## Check that rolling restarts give default Java clients no error (needs the same)
	go run ./tools/chaos --millrace bin/millrace --rolling --for $(or $(FOR),1m) --seed $(or $(SEED),1)

clients: build ## Run stock clients and Kafka's tools (needs Java, Maven, kcat and Python)
	go run ./tools/clients --millrace bin/millrace
