/* The rules, as nft would show them:
 *
 *     table inet slot {
 *         chain from_guest {
 *             type filter hook prerouting priority mangle; policy drop;
 *             iifname CONTROL ip saddr GUEST ip daddr HOST ip frag-off & 0x3fff == 0
 *                 tcp sport CONTROL_PORT tcp flags & (syn | ack) != syn accept
 *             iifname DATA ip saddr GUEST meta l4proto tcp counter reject with tcp reset
 *             iifname DATA ip saddr GUEST counter reject with icmp port-unreachable
 *             counter
 *         }
 *         chain forward { type filter hook forward priority filter; policy drop; }
 *     }
 *
 * The control link needs no connection tracking: without a bare SYN a guest can open nothing, and
 * TCP itself refuses segments that belong to no connection. */
#include "helper/firewall.h"

#include "helper/netlink.h"

#include "base/mem.h"
#include "guest/link.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <string.h>

#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define TABLE "slot"
#define FROM_GUEST "from_guest"
#define PRIORITY_MANGLE (-150)
#define PRIORITY_FILTER 0

static void *allocated(void *object)
{
    if (!object)
        abort();
    return object;
}

static struct nftnl_expr *add_expression(struct nftnl_rule *rule, const char *name)
{
    struct nftnl_expr *expression = allocated(nftnl_expr_alloc(name));
    nftnl_rule_add_expr(rule, expression);
    return expression;
}

/* Each match loads register 1, perhaps masks it, and compares it. */

static void compare(struct nftnl_rule *rule, enum nft_cmp_ops op, const void *value, uint32_t size)
{
    struct nftnl_expr *expression = add_expression(rule, "cmp");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_CMP_OP, op);
    nftnl_expr_set(expression, NFTNL_EXPR_CMP_DATA, value, size);
}

static void load_header(struct nftnl_rule *rule, enum nft_payload_bases header, uint32_t offset,
                        uint32_t size)
{
    struct nftnl_expr *expression = add_expression(rule, "payload");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_BASE, header);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_PAYLOAD_LEN, size);
}

static void mask(struct nftnl_rule *rule, const void *bits, uint32_t size)
{
    static const uint8_t zeros[NFT_REG_SIZE];
    struct nftnl_expr *expression = add_expression(rule, "bitwise");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_BITWISE_LEN, size);
    nftnl_expr_set(expression, NFTNL_EXPR_BITWISE_MASK, bits, size);
    nftnl_expr_set(expression, NFTNL_EXPR_BITWISE_XOR, zeros, size);
}

static void match_meta(struct nftnl_rule *rule, enum nft_meta_keys key, const void *value,
                       uint32_t size)
{
    struct nftnl_expr *expression = add_expression(rule, "meta");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_DREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_KEY, key);
    compare(rule, NFT_CMP_EQ, value, size);
}

static void match_address(struct nftnl_rule *rule, uint32_t offset, const char *text)
{
    in_addr_t address = inet_addr(text);
    load_header(rule, NFT_PAYLOAD_NETWORK_HEADER, offset, sizeof(address));
    compare(rule, NFT_CMP_EQ, &address, sizeof(address));
}

static void match_guest(struct nftnl_rule *rule, const char *tap, const char *guest_ip)
{
    match_meta(rule, NFT_META_IIFNAME, tap, (uint32_t)strlen(tap) + 1);
    match_meta(rule, NFT_META_NFPROTO, &(uint8_t){NFPROTO_IPV4}, 1);
    match_address(rule, offsetof(struct iphdr, saddr), guest_ip);
}

static void match_tcp(struct nftnl_rule *rule)
{
    match_meta(rule, NFT_META_L4PROTO, &(uint8_t){IPPROTO_TCP}, 1);
}

static void count(struct nftnl_rule *rule)
{
    add_expression(rule, "counter");
}

static void reject(struct nftnl_rule *rule, enum nft_reject_types type, uint8_t icmp_code)
{
    count(rule);
    struct nftnl_expr *expression = add_expression(rule, "reject");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_REJECT_TYPE, type);
    nftnl_expr_set_u8(expression, NFTNL_EXPR_REJECT_CODE, icmp_code);
}

static void accept_control_replies(struct nftnl_rule *rule)
{
    match_guest(rule, LINK_CONTROL_TAP, LINK_CONTROL_GUEST_IP);
    match_address(rule, offsetof(struct iphdr, daddr), LINK_CONTROL_HOST_IP);

    /* Fragments could hide the flags, and would wait in the host's memory. */
    load_header(rule, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, frag_off), 2);
    mask(rule, &(uint16_t){htons(IP_MF | IP_OFFMASK)}, 2);
    compare(rule, NFT_CMP_EQ, &(uint16_t){0}, 2);

    match_tcp(rule);
    load_header(rule, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct tcphdr, th_sport), 2);
    compare(rule, NFT_CMP_EQ, &(uint16_t){htons(LINK_CONTROL_PORT)}, 2);
    load_header(rule, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct tcphdr, th_flags), 1);
    mask(rule, &(uint8_t){TH_SYN | TH_ACK}, 1);
    compare(rule, NFT_CMP_NEQ, &(uint8_t){TH_SYN}, 1);

    struct nftnl_expr *verdict = add_expression(rule, "immediate");
    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_VERDICT, NF_ACCEPT);
}

static void reject_tcp(struct nftnl_rule *rule)
{
    match_guest(rule, LINK_DATA_TAP, LINK_DATA_GUEST_IP);
    match_tcp(rule);
    reject(rule, NFT_REJECT_TCP_RST, 0);
}

static void reject_others(struct nftnl_rule *rule)
{
    match_guest(rule, LINK_DATA_TAP, LINK_DATA_GUEST_IP);
    reject(rule, NFT_REJECT_ICMP_UNREACH, ICMP_PORT_UNREACH);
}

static struct nlmsghdr *add_request(struct netlink_batch *batch, uint16_t type)
{
    return nftnl_nlmsg_build_hdr(netlink_next(batch), type, NFPROTO_INET,
                                 NLM_F_CREATE | NLM_F_APPEND | NLM_F_ACK, 0);
}

static void add_table(struct netlink_batch *batch)
{
    struct nftnl_table *table = allocated(nftnl_table_alloc());
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(add_request(batch, NFT_MSG_NEWTABLE), table);
    nftnl_table_free(table);
}

static void add_dropping_chain(struct netlink_batch *batch, const char *name,
                               enum nf_inet_hooks hook, int32_t priority)
{
    struct nftnl_chain *chain = allocated(nftnl_chain_alloc());
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, NF_DROP);
    nftnl_chain_nlmsg_build_payload(add_request(batch, NFT_MSG_NEWCHAIN), chain);
    nftnl_chain_free(chain);
}

static void add_rule(struct netlink_batch *batch, void (*build)(struct nftnl_rule *rule))
{
    struct nftnl_rule *rule = allocated(nftnl_rule_alloc());
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, FROM_GUEST);
    build(rule);
    nftnl_rule_nlmsg_build_payload(add_request(batch, NFT_MSG_NEWRULE), rule);
    nftnl_rule_free(rule);
}

int firewall_install(struct error *err)
{
    struct netlink_batch batch = {0};
    nftnl_batch_begin(netlink_next(&batch), 0);
    add_table(&batch);
    add_dropping_chain(&batch, FROM_GUEST, NF_INET_PRE_ROUTING, PRIORITY_MANGLE);
    add_dropping_chain(&batch, "forward", NF_INET_FORWARD, PRIORITY_FILTER);
    add_rule(&batch, accept_control_replies);
    add_rule(&batch, reject_tcp);
    add_rule(&batch, reject_others);
    add_rule(&batch, count);
    nftnl_batch_end(netlink_next(&batch), 0);

    if (netlink_send(&batch, NETLINK_NETFILTER, err) < 0)
        return error_wrap(err, "install the firewall (the kernel needs nf_tables and "
                               "nft_reject_inet)");
    return 0;
}
