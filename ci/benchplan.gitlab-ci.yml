# Two stages for GitLab CI: `acceptance` holds the machine to a plan's limits, and `regression`
# compares a merge request with its target branch. See docs/ci.md.
#
#   include:
#     - local: ci/benchplan.gitlab-ci.yml
#   variables:
#     BENCHPLAN_PLAN: plans/ours.yaml

stages: [acceptance, regression]

variables:
  # The program, and the tag of the runners that have the hardware.
  BENCHPLAN: benchplan
  BENCHPLAN_RUNNER: gpu
  # A path in the repository, or the name of a built-in plan.
  BENCHPLAN_PLAN: auto
  # More words for `benchplan run` and `benchplan ab`, split at spaces: `--tag quick`.
  BENCHPLAN_RUN_ARGS: ""
  # More words that say how `ab` judges: `--min-effect 3%`, `--inconclusive pass`.
  BENCHPLAN_DIFF_ARGS: ""
  # A shell command that builds what the plan measures. It runs in each checkout.
  BENCHPLAN_BUILD: "true"
  # The fewest times that each job is measured on each side. `ab` goes on until it can decide.
  BENCHPLAN_REPEAT: "5"
  # How long `ab` may measure, as `5m`. Empty leaves it to `ab`.
  BENCHPLAN_BUDGET: ""

.benchplan:
  tags: [$BENCHPLAN_RUNNER]
  # Two jobs that shared the hardware would measure each other.
  resource_group: benchplan-$BENCHPLAN_RUNNER

benchplan-acceptance:
  extends: .benchplan
  stage: acceptance
  rules:
    # A branch with a merge request has that pipeline, and needs no second.
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - when: on_success
  script:
    - |
      set -f
      out=benchplan-reports/acceptance
      rm -rf "$out" && mkdir -p "$out"
      sh -c "$BENCHPLAN_BUILD"
      status=0
      "$BENCHPLAN" run "$BENCHPLAN_PLAN" $BENCHPLAN_RUN_ARGS --out "$out/run" --junit "$out/junit.xml" || status=$?
      # `report` ends with the run's status again, which is kept above.
      "$BENCHPLAN" report "$out/run" --format markdown >"$out/report.md" || true
      "$BENCHPLAN" report "$out/run" --format openmetrics >"$out/metrics.txt" || true
      exit "$status"
  artifacts:
    when: always
    expose_as: benchplan acceptance
    paths: [benchplan-reports/acceptance/]
    reports:
      junit: benchplan-reports/acceptance/junit.xml
      metrics: benchplan-reports/acceptance/metrics.txt

benchplan-regression:
  extends: .benchplan
  stage: regression
  dependencies: []
  rules:
    - if: $CI_MERGE_REQUEST_TARGET_BRANCH_NAME
  script:
    - |
      set -f
      out=$PWD/benchplan-reports/regression
      rm -rf "$out" && mkdir -p "$out"
      target=$(mktemp -d)
      trap 'rm -rf "$target"; git worktree prune' EXIT
      git fetch --no-tags origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
      git worktree add --detach "$target" FETCH_HEAD
      (cd "$target" && sh -c "$BENCHPLAN_BUILD")
      sh -c "$BENCHPLAN_BUILD"

      status=0
      "$BENCHPLAN" ab "$BENCHPLAN_PLAN" --before "$target" --after "$PWD" --out "$out" --repeat "$BENCHPLAN_REPEAT" ${BENCHPLAN_BUDGET:+--budget=$BENCHPLAN_BUDGET} $BENCHPLAN_RUN_ARGS $BENCHPLAN_DIFF_ARGS || status=$?
      if [ -e "$out/after/run.json" ]; then
        # `diff` judges the stored runs as `ab` did, and ends with the status that is kept above.
        "$BENCHPLAN" diff "$out/before" "$out/after" --format junit >"$out/junit.xml" || true
        "$BENCHPLAN" diff "$out/before" "$out/after" --format markdown >"$out/diff.md" || true
        "$BENCHPLAN" diff "$out/before" "$out/after" --format html >"$out/diff.html" || true
      fi
      exit "$status"
  artifacts:
    when: always
    expose_as: benchplan regression
    paths: [benchplan-reports/regression/]
    reports:
      junit: benchplan-reports/regression/junit.xml
