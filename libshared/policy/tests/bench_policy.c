/* Prints, as JSON, what a decision costs under 10 rules and under 10,000.
 *
 * Both policies have the same mix of rules, and get the same number of different questions: half
 * about a random rule's target, half about something that no rule covers. Rounds alternate between
 * the two and the fastest counts, so that other work on the machine drops out. */
#include "base/clock.h"
#include "base/text.h"
#include "policy/policy.h"
#include "settings/settings.h"

#include <stdio.h>

#define QUESTIONS 4096
#define PASSES 20
#define ROUNDS 40

struct question {
    char name[48]; /* empty for an address */
    struct ip address;
};

struct subject {
    unsigned rule_count;
    struct policy *policy;
    struct question questions[QUESTIONS];
    double compile_ms, decision_ns;
    size_t allowed;
};

/* Rule i, and a question that it covers. Addresses are scattered over 32.0.0.0/3. */
static json_t *make_rule(unsigned i, struct question *question)
{
    char text[IP_TEXT_SIZE];
    uint32_t number = 0x20000000 | ((i * 2654435761U) << 8 & 0x1fffffff);
    *question = (struct question){.address = ip_from_v4(number)};
    ip_format(&question->address, text);
    switch (i % 5) {
    case 0:
    case 1:
        text_format(question->name, sizeof(question->name), "host-%05u.example.test", i);
        return json_pack("{ss so*}", "domain", question->name, "ports",
                         i % 5 ? json_pack("[ii]", 22, 443) : NULL);
    case 2:
        text_format(question->name, sizeof(question->name), "cdn.zone-%05u.example.test", i);
        return json_pack("{so}", "wildcard_domain", json_sprintf("*%s", question->name + 3));
    case 3:
        return json_pack("{ss}", "ip", text);
    default:
        return json_pack("{so}", "cidr", json_sprintf("%s/%u", text, 24 + i / 5 % 8));
    }
}

static int prepare(const struct platform *platform, struct subject *subject, struct error *err)
{
    json_t *lists[2] = {json_array(), json_array()};
    for (unsigned i = 0; i < subject->rule_count; i++)
        json_array_append_new(lists[i / 5 % 2], make_rule(i, &(struct question){0}));
    unsigned short seed[3] = {0};
    for (size_t i = 0; i < QUESTIONS; i++)
        json_decref(make_rule(nrand48(seed) % (2L * subject->rule_count), &subject->questions[i]));

    AUTO_JSON json_t *network = json_pack("{s{s{ss so so}}}", "policy", "egress", "default_action",
                                          "deny", "allow", lists[0], "deny", lists[1]);
    AUTO_FREE char *text = json_format(network);
    int64_t start_us = clock_us();
    int result = policy_compile(platform, text, &subject->policy, err);
    subject->compile_ms = (double)(clock_us() - start_us) / 1000;
    return result;
}

static void measure(struct subject *subject)
{
    int64_t start_us = clock_us();
    subject->allowed = 0;
    for (size_t i = 0; i < (size_t)PASSES * QUESTIONS; i++) {
        const struct question *question = &subject->questions[i % QUESTIONS];
        bool named = question->name[0];
        struct verdict verdict;
        policy_decide(subject->policy, named ? question->name : NULL,
                      named ? NULL : &question->address, TRANSPORT_TCP, 443, &verdict);
        subject->allowed += verdict.allowed;
    }
    double ns = (double)(clock_us() - start_us) * 1000 / PASSES / QUESTIONS;
    subject->decision_ns = subject->decision_ns > 0 ? MIN(subject->decision_ns, ns) : ns;
}

int main(void)
{
    static struct subject few = {.rule_count = 10}, many = {.rule_count = 10000};
    struct error err;
    struct platform *platform = NULL;
    if (settings_load(0, &err) < 0 || platform_load(&platform, &err) < 0 ||
        prepare(platform, &few, &err) < 0 || prepare(platform, &many, &err) < 0) {
        fprintf(stderr, "bench_policy: %s\n", err.message);
        return 1;
    }
    for (int round = 0; round < ROUNDS; round++) {
        measure(&few);
        measure(&many);
    }
    printf("{\"ns_10_rules\":%.1f,\"ns_10000_rules\":%.1f,\"ratio\":%.2f,"
           "\"compile_10000_ms\":%.1f,\"allowed_share\":[%.2f,%.2f]}\n",
           few.decision_ns, many.decision_ns, many.decision_ns / few.decision_ns, many.compile_ms,
           (double)few.allowed / PASSES / QUESTIONS, (double)many.allowed / PASSES / QUESTIONS);
    policy_free(few.policy);
    policy_free(many.policy);
    platform_free(platform);
    return 0;
}
