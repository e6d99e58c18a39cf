/* Runs seeds in worker processes, so that one that aborts or hangs is reported like any other. */
#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.h"
#include "base/random.h"
#include "scenario.h"

#define WORKERS_MAX 64
#define SEED_CPU_MAX_S 120
#define REPLAY_EVERY 16
#define HEAP_KEPT_BYTES (256 << 20) /* or each seed would fault its pages in anew */
#define EXIT_USAGE 2

static const char usage[] =
    "usage: ringsim [-v...] [-n COUNT] [-j WORKERS] [-k FAILURES] [-c] SEED [NAME=NUMBER...]\n"
    "  -v  trace the settings, faults and logs; -vv: and commands; -vvv: and peer frames\n"
    "  -n  run this many seeds, from SEED on\n"
    "  -j  in this many processes; 0 runs them in this one, for a debugger\n"
    "  -k  go on until this many have failed\n"
    "  -c  print what was exercised, and fail if something was not\n"
    "NAME=NUMBER pins a setting that -v shows. faults=0 turns off the kinds that are not pinned.\n";

struct options {
    uint64_t first, count, workers, failures_max;
    unsigned verbosity;
    bool coverage;
    struct pins pins;
};

/* Shared by all processes. */
struct progress {
    atomic_uint_fast64_t started, failures;
    struct worker {
        pid_t pid;
        uint64_t seed;
        struct coverage coverage;
    } workers[WORKERS_MAX];
};

static void report_failure(const struct options *options, struct progress *progress, uint64_t seed)
{
    printf("FAILED; to replay: ringsim -v %" PRIu64, seed);
    for (size_t i = 0; i < options->pins.count; i++)
        printf(" %s", options->pins.words[i]);
    printf("\n\n");
    fflush(stdout);
    progress->failures++;
}

static bool run_seed(const struct options *options, uint64_t seed, struct coverage *coverage)
{
    struct world first = {.random = random_mix(seed), .coverage = coverage};
    if (!settings_choose(&first.settings, seed, options->pins,
                         options->verbosity ? stdout : NULL) &&
        options->count == 1) {
        puts("a pin names no setting of this seed");
        return false;
    }
    struct world second = first;
    first.verbosity = options->verbosity;
    if (first.settings.scenario == SCENARIO_large_ring) {
        scenario_run(&first);
        return !first.failed;
    }
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = SEED_CPU_MAX_S}, NULL);
    scenario_run(&first);
    if (first.failed || seed % REPLAY_EVERY)
        return !first.failed;
    second.coverage = &(struct coverage){0};
    scenario_run(&second);
    if (second.digest != first.digest)
        puts("a second run of the seed went otherwise");
    return second.digest == first.digest;
}

static void work(const struct options *options, struct progress *progress, struct worker *worker)
{
    for (uint64_t index; progress->failures < options->failures_max &&
                         (index = progress->started++) < options->count;) {
        worker->seed = options->first + index;
        if (!run_seed(options, worker->seed, &worker->coverage))
            report_failure(options, progress, worker->seed);
    }
}

static void spawn(const struct options *options, struct progress *progress, struct worker *worker)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (!pid) {
        work(options, progress, worker);
        exit(EXIT_SUCCESS);
    }
    worker->pid = pid;
}

static void supervise(const struct options *options, struct progress *progress)
{
    for (unsigned i = 0; i < options->workers; i++)
        spawn(options, progress, &progress->workers[i]);
    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        struct worker *worker = progress->workers;
        while (worker->pid != pid)
            worker++;
        if (!status)
            continue;
        printf("the process ended: %s\n",
               WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see the report above");
        report_failure(options, progress, worker->seed);
        if (progress->started < options->count && progress->failures < options->failures_max)
            spawn(options, progress, worker);
    }
}

static bool parse_number(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && !*end;
}

static bool parse_options(struct options *options, int count, char **words)
{
    *options = (struct options){.count = 1, .workers = 1, .failures_max = 1};
    for (int letter; (letter = getopt(count, words, "vn:j:k:c")) != -1;) {
        uint64_t *number = letter == 'n'   ? &options->count
                           : letter == 'j' ? &options->workers
                           : letter == 'k' ? &options->failures_max
                                           : NULL;
        options->verbosity += letter == 'v';
        options->coverage |= letter == 'c';
        if (letter == '?' || (number && !parse_number(optarg, number)))
            return false;
    }
    if (optind == count || !parse_number(words[optind], &options->first))
        return false;
    options->pins = (struct pins){words + optind + 1, (size_t)(count - optind - 1)};
    return options->workers <= WORKERS_MAX && options->count && options->failures_max;
}

int main(int count, char **words)
{
    struct options options;
    if (!parse_options(&options, count, words)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT_BYTES);
    /* A trace must be complete up to an abort, while reports of workers must not mingle. */
    setvbuf(stdout, NULL, options.count == 1 ? _IOLBF : _IOFBF, 0);
    if (options.count > 1) {
        printf("%" PRIu64 " seeds from %" PRIu64 " on\n", options.count, options.first);
        fflush(stdout);
    }
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(progress != MAP_FAILED);
    if (options.workers)
        supervise(&options, progress);
    else
        work(&options, progress, progress->workers);

    struct coverage total = {0};
    for (unsigned i = 0; i < WORKERS_MAX; i++)
        coverage_add(&total, &progress->workers[i].coverage);
    bool covered = !options.coverage || coverage_report(&total);
    uint64_t ran = progress->started < options.count ? progress->started : options.count;
    printf("%" PRIu64 " of %" PRIu64 " seeds failed%s\n", (uint64_t)progress->failures, ran,
           covered ? "" : "; something was never exercised");
    return covered && !progress->failures ? EXIT_SUCCESS : EXIT_FAILURE;
}
