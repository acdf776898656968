.PHONY: build demo test lint bench dist

V8 = .cargo/v8.local.toml

build: $(V8)
	cargo build --release --locked

demo: build
	node examples/demo.mjs

test: build lint
	scripts/test-tools
	cargo test --locked --lib
	node --test --test-concurrency=2 tests/*.test.mjs

lint: $(V8) node_modules
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	npx oxlint --deny-warnings
	npx tsc -p runtime/js

$(V8): scripts/link-v8
	scripts/link-v8

node_modules: package-lock.json
	npm ci --no-audit --no-fund --loglevel=error
	touch $@
