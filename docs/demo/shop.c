/* A small program for the demo, which runs it both compiled and under LLVM's JIT. */
#include <stdio.h>

struct order {
    int id;
    const char *item;
    unsigned quantity;
};

__attribute__((noinline)) static unsigned mix(unsigned seed, unsigned rounds)
{
    while (rounds--)
        seed = (seed ^ seed >> 15) * 2654435761U + rounds;
    return seed;
}

__attribute__((noinline)) static unsigned price(const struct order *order)
{
    return mix(order->id, 300000) % 100 * order->quantity;
}

__attribute__((noinline)) static unsigned tax(unsigned amount)
{
    return mix(amount, 100000) % 20;
}

__attribute__((noinline)) static unsigned checkout(const struct order *order)
{
    unsigned amount = price(order);
    return amount + tax(amount);
}

int main(void)
{
    static const char *const items[] = {"tea", "rope", "lamp"};
    unsigned total = 0;
    for (int id = 1; id <= 1000; id++)
        total += checkout(&(struct order){id, items[id % 3], id * id % 401});
    printf("total %u\n", total);
    return 0;
}
