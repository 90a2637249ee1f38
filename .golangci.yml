version: "2"

run:
  tests: true
  build-tags: [cluster]
  timeout: 20m

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - exptostd
    - fatcontext
    - forcetypeassert
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - gosec
    - intrange
    - lll
    - loggercheck
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it needs replace lines, which break go install
            - pkg: google.golang.org/api/compute/v0
              desc: use compute/v1; its twins triple the build time
        fake:
          files: ["${base-path}/fake/**"]
          deny:
            - pkg: github.com/holdfast-lb/holdfast/loadbalancer
              desc: the fake must not share the controller's mistakes
            - pkg: github.com/holdfast-lb/holdfast/provider
              desc: the fake must not share the controller's mistakes
            - pkg: github.com/holdfast-lb/holdfast/internal
              desc: the fake must not share the controller's mistakes
        loadbalancer:
          files: ["${base-path}/loadbalancer/**", "${base-path}/internal/**"]
          deny:
            - pkg: github.com/holdfast-lb/holdfast/provider
              desc: imports run from cmd to provider to loadbalancer
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test:
        begin: false
  exclusions:
    presets:
      - common-false-positives
      - std-error-handling
    rules:
      # Tests run the programs and read the files that they choose themselves.
      - path: (_test\.go$|(^|/)e2e/)
        linters: [gosec]

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/holdfast-lb/holdfast

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
