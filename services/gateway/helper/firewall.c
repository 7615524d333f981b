/* The rules, as nft would show them:
 *
 *     table inet slot {
 *         chain from_guest {
 *             type filter hook prerouting priority mangle; policy drop;
 *             iifname CONTROL ip saddr GUEST ip daddr HOST ip frag-off & 0x3fff == 0
 *                 tcp sport CONTROL_PORT tcp flags & (syn | ack) != syn accept
 *             iifname DATA ip saddr GUEST meta l4proto tcp tproxy ip to HOST:PORT accept
 *             iifname DATA ip saddr GUEST meta l4proto udp tproxy ip to HOST:PORT accept
 *             iifname DATA ip saddr GUEST meta l4proto tcp counter reject with tcp reset
 *             iifname DATA ip saddr GUEST counter reject with icmp port-unreachable
 *             counter
 *         }
 *         chain forward { type filter hook forward priority filter; policy drop; }
 *         chain to_guest {
 *             type filter hook output priority filter; policy accept;
 *             meta mark GATEWAY oifname != DATA drop
 *         }
 *     }
 *
 * A tproxy rule matches only while the gateway has a socket there. Without one, all is refused.
 *
 * The control link needs no connection tracking: without a bare SYN a guest can open nothing, and
 * TCP itself refuses segments that belong to no connection. */
#include "helper/firewall.h"

#include "helper/netlink.h"
#include "helper/sockets.h"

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
#define TO_GUEST "to_guest"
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

static void load_meta(struct nftnl_rule *rule, enum nft_meta_keys key)
{
    struct nftnl_expr *expression = add_expression(rule, "meta");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_DREG, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_META_KEY, key);
}

static void match_meta(struct nftnl_rule *rule, enum nft_meta_keys key, const void *value,
                       uint32_t size)
{
    load_meta(rule, key);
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

static void conclude(struct nftnl_rule *rule, uint32_t verdict)
{
    struct nftnl_expr *expression = add_expression(rule, "immediate");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_VERDICT, verdict);
}

static void load_value(struct nftnl_rule *rule, enum nft_registers to, const void *value,
                       uint32_t size)
{
    struct nftnl_expr *expression = add_expression(rule, "immediate");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_IMM_DREG, to);
    nftnl_expr_set(expression, NFTNL_EXPR_IMM_DATA, value, size);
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
    conclude(rule, NF_ACCEPT);
}

static void divert(struct nftnl_rule *rule, uint8_t protocol)
{
    match_guest(rule, LINK_DATA_TAP, LINK_DATA_GUEST_IP);
    match_meta(rule, NFT_META_L4PROTO, &protocol, 1);
    load_value(rule, NFT_REG_1, &(in_addr_t){inet_addr(LINK_DATA_HOST_IP)}, 4);
    load_value(rule, NFT_REG_2, &(uint16_t){htons(SOCKETS_PORT)}, 2);
    struct nftnl_expr *expression = add_expression(rule, "tproxy");
    nftnl_expr_set_u32(expression, NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1);
    nftnl_expr_set_u32(expression, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2);
    conclude(rule, NF_ACCEPT);
}

static void divert_tcp(struct nftnl_rule *rule)
{
    divert(rule, IPPROTO_TCP);
}

static void divert_udp(struct nftnl_rule *rule)
{
    divert(rule, IPPROTO_UDP);
}

/* A gateway that was taken over must not reach the agents through its sockets. */
static void confine_gateway(struct nftnl_rule *rule)
{
    match_meta(rule, NFT_META_MARK, &(uint32_t){SOCKETS_MARK}, 4);
    load_meta(rule, NFT_META_OIFNAME);
    compare(rule, NFT_CMP_NEQ, LINK_DATA_TAP, sizeof(LINK_DATA_TAP));
    conclude(rule, NF_DROP);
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
    /* In a request to delete, these bits would mean something else. */
    uint16_t flags = type == NFT_MSG_DELTABLE ? 0 : NLM_F_CREATE | NLM_F_APPEND;
    return nftnl_nlmsg_build_hdr(netlink_next(batch), type, NFPROTO_INET, flags | NLM_F_ACK, 0);
}

static void change_table(struct netlink_batch *batch, uint16_t type)
{
    struct nftnl_table *table = allocated(nftnl_table_alloc());
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    nftnl_table_nlmsg_build_payload(add_request(batch, type), table);
    nftnl_table_free(table);
}

static struct nftnl_chain *chain_new(const char *name)
{
    struct nftnl_chain *chain = allocated(nftnl_chain_alloc());
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    return chain;
}

static void add_chain(struct netlink_batch *batch, const char *name, enum nf_inet_hooks hook,
                      int32_t priority, uint32_t policy)
{
    struct nftnl_chain *chain = chain_new(name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter");
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, policy);
    nftnl_chain_nlmsg_build_payload(add_request(batch, NFT_MSG_NEWCHAIN), chain);
    nftnl_chain_free(chain);
}

static void add_rule(struct netlink_batch *batch, const char *chain,
                     void (*build)(struct nftnl_rule *rule))
{
    struct nftnl_rule *rule = allocated(nftnl_rule_alloc());
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, chain);
    build(rule);
    nftnl_rule_nlmsg_build_payload(add_request(batch, NFT_MSG_NEWRULE), rule);
    nftnl_rule_free(rule);
}

bool firewall_is_current(void)
{
    struct netlink_batch batch = {0};
    struct nftnl_chain *chain = chain_new(TO_GUEST);
    nftnl_chain_nlmsg_build_payload(
        nftnl_nlmsg_build_hdr(netlink_next(&batch), NFT_MSG_GETCHAIN, NFPROTO_INET, NLM_F_ACK, 0),
        chain);
    nftnl_chain_free(chain);
    struct error err;
    return netlink_send(&batch, NETLINK_NETFILTER, &err) == 0;
}

int firewall_install(bool replace, struct error *err)
{
    struct netlink_batch batch = {0};
    nftnl_batch_begin(netlink_next(&batch), 0);
    if (replace)
        change_table(&batch, NFT_MSG_DELTABLE);
    change_table(&batch, NFT_MSG_NEWTABLE);
    add_chain(&batch, FROM_GUEST, NF_INET_PRE_ROUTING, PRIORITY_MANGLE, NF_DROP);
    add_chain(&batch, "forward", NF_INET_FORWARD, PRIORITY_FILTER, NF_DROP);
    add_chain(&batch, TO_GUEST, NF_INET_LOCAL_OUT, PRIORITY_FILTER, NF_ACCEPT);
    add_rule(&batch, FROM_GUEST, accept_control_replies);
    add_rule(&batch, FROM_GUEST, divert_tcp);
    add_rule(&batch, FROM_GUEST, divert_udp);
    add_rule(&batch, FROM_GUEST, reject_tcp);
    add_rule(&batch, FROM_GUEST, reject_others);
    add_rule(&batch, FROM_GUEST, count);
    add_rule(&batch, TO_GUEST, confine_gateway);
    nftnl_batch_end(netlink_next(&batch), 0);

    if (netlink_send(&batch, NETLINK_NETFILTER, err) < 0)
        return error_wrap(err, "install the firewall (the kernel needs nf_tables, nft_reject_inet "
                               "and nft_tproxy)");
    return 0;
}
