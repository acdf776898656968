.PHONY: build demo test e2e lint cross-check bench dist install

V8 = .cargo/v8.local.toml
PREFIX = $(HOME)/.local

build: $(V8)
	cargo build --release --locked

demo: build
	node examples/demo.mjs

# The tests use a dev build, which takes less than half as long to make.
test: lint
	scripts/test-tools
	target/test-tools/bin/actionlint .github/workflows/*.yml
	cargo test --locked --lib --test templates
	cargo build --locked
	RUNCELL_BIN=target/debug/runcell node --test --test-concurrency=2 tests/*.test.mjs

# One file of end-to-end tests, or those in it whose names match: make e2e FILE=team NAME='200 clients'
e2e: $(V8) node_modules
	scripts/test-tools
	node --test --test-name-pattern="$(or $(NAME),.)" tests/$(FILE).test.mjs

lint: $(V8) node_modules
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	node scripts/check-modules.mjs
	npx prettier --log-level warn --check "**/*.{js,cjs,mjs,ts,tsx}" "console/**/*.css"
	npx oxlint --deny-warnings
	npx tsc -p runtime/js
	npx tsc -p console/ui

# `cargo check` for macOS and Arm Linux, from any Linux.
cross-check:
	scripts/cross-check

bench: build node_modules
	scripts/bench-tools
	cargo bench --locked --bench startup
	for name in search history paging paging-styles distant deploy hosting rest scale soak; do node benches/$$name.mjs || exit; done

dist: build
	scripts/package dist --registries

# tar replaces each file, so a running runcell keeps its libraries. It is given no folders, whose modes it would reset.
install: build
	rm -rf target/package
	scripts/package target/package
	mkdir -p "$(PREFIX)"
	tar -xzf target/package/runcell-*.tar.gz -C target/package
	(cd target/package/runcell-*/ && find . ! -type d | tar -cf - -T -) | tar -xf - -C "$(PREFIX)" --no-same-owner

$(V8): scripts/link-v8 scripts/load-node.c
	scripts/link-v8

node_modules: package-lock.json
	npm ci --no-audit --no-fund --loglevel=error
	touch $@
