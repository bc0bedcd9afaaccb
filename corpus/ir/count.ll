; Counts the threads whose value is above a threshold.
target triple = "amdgcn-amd-amdhsa"

declare i32 @llvm.amdgcn.workitem.id.x()

define amdgpu_kernel void @count_above(ptr addrspace(1) %values, i32 %threshold, ptr addrspace(1) %count) {
  %index = call i32 @llvm.amdgcn.workitem.id.x()
  %place = getelementptr i32, ptr addrspace(1) %values, i32 %index
  %value = load i32, ptr addrspace(1) %place
  %above = icmp sgt i32 %value, %threshold
  br i1 %above, label %add, label %done

add:
  %before = atomicrmw add ptr addrspace(1) %count, i32 1 monotonic
  br label %done

done:
  ret void
}
