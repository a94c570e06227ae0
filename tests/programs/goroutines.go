// Stacks that grow and move, and goroutines that change threads within a call.
package main

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
)

const workers, rounds, depth = 8, 10, 40

//go:noinline
func t_grow(level int) int {
	var room [256]int
	room[level] = level
	if level == 1 {
		runtime.Gosched()
		return 1
	}
	return t_grow(level-1) + room[level]
}

//go:noinline
func t_work() (sum int) {
	for round := 0; round < rounds; round++ {
		sum += t_grow(depth)
	}
	return
}

func main() {
	var group sync.WaitGroup
	sums := make([]int, workers)
	for worker := range sums {
		group.Add(1)
		go func(sum *int) { *sum = t_work(); group.Done() }(&sums[worker])
	}
	group.Wait()
	fmt.Println(sums)
	fmt.Println("path", workers, "main.t_work")
	for level := 1; level <= depth; level++ {
		fmt.Println("path", workers*rounds, "main.t_work"+strings.Repeat(" main.t_grow", level))
	}
}
