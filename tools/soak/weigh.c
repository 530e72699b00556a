
/*
 * Preloaded into nginx: on SIGURG, prints the KiB that malloc has handed out
 * and not got back.  The resident size is too coarse to show a small leak, as
 * it follows the busiest moment so far.
 *
 * The handler is not async-signal-safe, so signal only a worker at rest.
 */


#include <malloc.h>
#include <signal.h>
#include <stdio.h>


static void
weigh(int signo)
{
    struct mallinfo2  heap = mallinfo2();

    fprintf(stderr, "allocated %zu\n", (heap.uordblks + heap.hblkhd) / 1024);
}


__attribute__((constructor)) static void
install(void)
{
    signal(SIGURG, weigh);
}
